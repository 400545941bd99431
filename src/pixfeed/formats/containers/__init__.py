"""Files, archives and text as bytes, whatever they hold."""
