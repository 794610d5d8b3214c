"""The keys along which errors may be dependent."""
