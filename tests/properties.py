"""What the tests over random cohorts share. ``SKJM_EXAMPLES`` sets how many each one draws."""

import os
import warnings

from hypothesis import HealthCheck, event, settings
from sklearn.exceptions import ConvergenceWarning


def seeded(n_examples):
    return settings(
        max_examples=int(os.environ.get("SKJM_EXAMPLES", n_examples)),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def assert_clear(error):
    """Our own errors are sentences, raised by our own checks."""
    assert type(error) is ValueError
    assert str(error).endswith((".", "?"))
    assert str(error)[0].isupper() or str(error)[0] == "'"
    event("refused")


def fits(model, *data):
    """Fit, and tell whether that converged. Any other outcome must be a clear one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(*data)
        except ValueError as error:
            assert_clear(error)
            return False
    model = getattr(model, "mixed_model_", model)
    assert model.converged_ == (not caught)
    assert ("NOT CONVERGED" in str(model.summary())) == (not model.converged_)
    event("converged" if model.converged_ else "finding")
    return model.converged_
