# Every sample of the pool may be matched.
