"""Runs a classifier or extractor that `toolkit` has staged.

>>> model = toolkit.load("path/to/bundle")
>>> model.predict("Where is my parcel?")
"""

from ._model import Model, load
from ._native import Error
from ._rows import Prediction, Ranked, Row, Span, Value, Withheld

__all__ = ["Error", "Model", "Prediction", "Ranked", "Row", "Span", "Value", "Withheld", "load"]
