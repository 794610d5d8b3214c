"""The intermediate representation of a spec."""
