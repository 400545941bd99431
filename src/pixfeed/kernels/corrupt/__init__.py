"""The common corruptions of Hendrycks and Dietterich, with the original code's quirks.

Each op's record is a row of its severity table. Results are clipped and truncated to uint8.
"""
