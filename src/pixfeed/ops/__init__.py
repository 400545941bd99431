"""The transform classes, and the planner that turns a chain of them into kernel calls."""
