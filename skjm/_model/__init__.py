"""From a specification and data to the arrays that the kernels take."""
