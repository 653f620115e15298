site_name: Digit recognition
nav:
  - Latest review: index.md
  - Trend: trend.md
  - Releases: releases.md
theme:
  name: material
  font: false
  features: [navigation.tabs]
  palette:
    - {scheme: default, toggle: {icon: material/weather-sunny, name: Dark theme}}
    - {scheme: slate, toggle: {icon: material/weather-night, name: Light theme}}
extra_css: [frames.css]
