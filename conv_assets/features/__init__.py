"""Turns the clean tables into user profiles, and the creatives and landing pages into campaign vectors.

Start at `stage`, which builds the profiles, and `profiles`, which reads them. `campaigns` builds the vectors.

The package uses these terms:

- A *token* is a word, site, category, item or demographic value in one event. See `text`, `activity` and
  `demographics`.
- A *term* is a token or a pair of neighbouring words, and is a candidate for a feature. See `terms`.
- A *feature* is a term that was chosen to be a column of the profiles. See `vocabulary`.
- A *piece* is one slice of a log, tokenised and sorted by user. It is a cache that weekly runs share. See `pieces`.
- A *shard* is a range of the users' hashes, and the unit of parallel work and of memory use. See `shards`.
- A *snapshot* holds the profiles of some users, each as of some day. See `snapshot` and `windows`.
- A *cut-off day* is the day as of which a profile is read. Only events before it count. Days are numbered from
  1970-01-01.
"""
