"""The refiner: a second stage that corrects each proposed box from the points around it."""
