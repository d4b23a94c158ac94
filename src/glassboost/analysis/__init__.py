"""Answers drawn from traces: why runs differ, what is wrong with one, and why a tree is so."""
