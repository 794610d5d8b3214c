"""The tests, as a package so that no installed `tests` shadows their shared modules."""
