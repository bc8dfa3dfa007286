"""The views that can be clicked. Each draws the same template as its saved form, with the controls turned on."""
