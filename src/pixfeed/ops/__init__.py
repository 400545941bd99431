"""Descriptions of transforms, and the planner that turns a chain of them into kernel calls."""
