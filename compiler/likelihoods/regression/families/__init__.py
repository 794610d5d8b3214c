"""One module for each regression family in `dsl/families.py`. Each defines `FAMILY`."""
