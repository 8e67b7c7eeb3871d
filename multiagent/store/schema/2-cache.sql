-- Answers of workers that have a cache.
CREATE TABLE cached (
    team TEXT NOT NULL,
    key TEXT NOT NULL,  -- a hash of all that the worker was given, with only the gist of the question
    question TEXT NOT NULL,
    worker TEXT NOT NULL,
    person TEXT NOT NULL,  -- who asked, also of a shared answer; empty if anonymous
    at REAL NOT NULL,
    answer TEXT NOT NULL,
    PRIMARY KEY (team, key, question)
);
CREATE INDEX cached_by_age ON cached (team, worker, at);
CREATE INDEX cached_by_person ON cached (team, person);
