-- What all workers have asked of a rate-limited model or tool, second by second.
CREATE TABLE rates (
    name TEXT NOT NULL,
    second INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    PRIMARY KEY (name, second)
);

-- Calls under way to a model that limits how many there may be.
CREATE TABLE slots (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    until REAL NOT NULL
);
