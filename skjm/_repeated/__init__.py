"""Many fits of one model: screens and bootstraps."""
