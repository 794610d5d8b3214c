"""The parts of `choicec init`: the roles of columns, and a candidate spec for each layout."""
