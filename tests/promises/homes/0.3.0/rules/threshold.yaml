# yaml-language-server: $schema=schemas/threshold.schema.json
# F-229/F-230, the elastic threshold. A PROCEED is traded only where the scanner's score plus the
# advisor's delta reaches  max(floor, base - step * (consecutive_veto // every)).
# A lower threshold never overrides a VETO.

base: 80             # the threshold while there is no streak of refusals
step: 5              # points off ...
every: 5             # ... for this many refusals in a row
floor: 60            # it never falls below this
min_confidence: 0.5  # a PROCEED with less confidence (0 to 1) is refused; confidence never sets size
