"""From observations to a forecast with error bars. It knows no model's insides and no file."""
