"""The data model: specs, roles and the schema, and the columns that hold values by row."""
