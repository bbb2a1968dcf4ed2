"""Scoring thousands of sets of settings at once, on as little of the data as will rule most of them out."""
