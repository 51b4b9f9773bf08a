"""Work on a model and a parameter vector: likelihood, optimiser, inference, prediction."""
