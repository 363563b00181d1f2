"""Everyday programs, written as their users would write them and not shaped for any tool."""

#: The job of an everyday `Case` is this and the name of its module.
PREFIX = "everyday."
#: Names the module of `plain` that runs the jobs in daskmr's place. Workers inherit it.
PEER_VARIABLE = "BENCHMARK_PEER"

# suite: {module in jobs/: (its input, millions of records at scale 1)}
# Each size gives the loop about five seconds of work.
SETS = {
    "everyday": {
        "traffic": ("web.log", 0.5),
        "visits": ("web.log", 0.6),
        "referrers": ("web.log", 1.2),
        "error_kinds": ("app.log", 2.4),
        "latency": ("app.log", 2.4),
        "bigrams": ("articles.tsv", 0.15),
        "inverted_index": ("articles.tsv", 0.2),
        "anagrams": ("articles.tsv", 0.15),
        "tf_idf": ("articles.tsv", 0.06),
        "basket_revenue": ("events.jsonl", 1.2),
        "hashtags": ("posts.jsonl", 0.9),
        "trip_stats": ("trips.csv", 1.5),
        "temperatures": ("weather.csv", 3),
        "top_products": ("shop", 1.8),
        "bought_together": ("shop", 1.2),
        "city_spending": ("shop", 1.2),
        "customer_orders": ("shop", 1.2),
        "degrees": ("edges.txt", 2),
        "mutual_friends": ("edges.txt", 0.6),
        "kmeans": ("points.txt", 0.14),
    },
    "everyday-2": {
        "funnel": ("events.jsonl", 1),
        "route_delays": ("flights.csv", 2),
        "genre_ratings": ("films", 4),
        "failed_logins": ("auth.log", 3.6),
        "components": ("edges.txt", 0.4),
        "similar_films": ("films", 0.5),
        "broken_links": ("web.log", 3.5),
        "common_words": ("articles.tsv", 0.3),
        "fare_model": ("trips.csv", 4),
        "top_authors": ("posts.jsonl", 0.9),
    },
    "everyday-3": {
        "candles": ("ticks.csv", 2),
        "kmers": ("reads.fasta", 0.12),
        "cohorts": ("shop", 1.8),
        "telling_words": ("reviews.jsonl", 0.25),
        "error_spikes": ("app.log", 0.6),
        "triangles": ("edges.txt", 0.6),
        "matrix_product": ("matrices.txt", 0.5),
        "business_stars": ("reviews.jsonl", 1),
        "browsers": ("web.log", 1.6),
        "warm_spells": ("weather.csv", 3),
    },
    "everyday-4": {
        "trace_costs": ("spans.jsonl", 0.7),
        "near_duplicates": ("articles.tsv", 0.06),
        "column_profile": ("flights.csv", 1),
        "lapsed_customers": ("shop", 1.2),
        "dense_cells": ("points.txt", 2),
        "phone_bills": ("calls.txt", 2.4),
        "scrub_log": ("app.log", 0.6),
        "influence": ("edges.txt", 0.5),
        "hourly_mood": ("posts.jsonl", 0.9),
        "return_rates": ("shop", 0.8),
    },
    "everyday-5": {
        "ab_test": ("events.jsonl", 1.2),
        "readability": ("articles.tsv", 0.15),
        "nearest_neighbours": ("points.txt", 1.5),
        "harsh_critics": ("films", 1.8),
        "tip_habits": ("trips.csv", 2),
        "mast_moves": ("calls.txt", 2.4),
        "block_trades": ("ticks.csv", 3.6),
        "follow_backs": ("edges.txt", 1.5),
        "cache_savings": ("web.log", 2),
        "json_fields": ("events.jsonl", 0.4),
    },
}
