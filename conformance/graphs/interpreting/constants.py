"""Moved to `conformance.graphs.constants`."""

from conformance.graphs.constants import constants_of as constants_of
