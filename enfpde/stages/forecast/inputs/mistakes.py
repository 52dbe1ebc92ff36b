"""The usual ways in which values come in another unit than a run expects."""

from enfpde.data.units import Conversion

MISTAKES = {  # each with what would undo it
    "in degrees Celsius, not kelvins": Conversion(1, 273.15),
    "in kelvins, not degrees Celsius": Conversion(1, -273.15),
    "in degrees Fahrenheit, not Celsius": Conversion(5 / 9, -160 / 9),
    "in degrees Fahrenheit, not kelvins": Conversion(5 / 9, 273.15 - 160 / 9),
    "in degrees Celsius, not Fahrenheit": Conversion(9 / 5, 32),
    **{f"{10**power:,} times too large, as in a smaller unit": Conversion(10.0**-power) for power in (1, 2, 3, 6)},
    **{f"{10**power:,} times too small, as in a larger unit": Conversion(10.0**power) for power in (1, 2, 3, 6)},
}
