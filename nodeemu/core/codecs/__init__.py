"""Codecs, by the name that a scenario gives them."""

from nodeemu.core.codecs.base import Codec, Plain
from nodeemu.core.codecs.delta import Delta
from nodeemu.core.codecs.uniform import Uniform

CODECS: dict[str, type[Codec]] = {"none": Plain, "uniform": Uniform, "delta": Delta}
