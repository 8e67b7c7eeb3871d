CREATE TABLE conversations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    team TEXT NOT NULL,
    name TEXT NOT NULL,
    person TEXT NOT NULL,  -- the user's id; empty if anonymous
    recap TEXT,
    updated REAL NOT NULL,
    UNIQUE (team, name)
);
CREATE INDEX conversations_by_person ON conversations (team, person);
CREATE INDEX conversations_by_age ON conversations (team, updated);

-- A conversation's lowest ticket is its lease, and the ticket's id is the fencing token.
CREATE TABLE tickets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    owner TEXT NOT NULL,
    until REAL NOT NULL
);
CREATE INDEX tickets_by_conversation ON tickets (conversation);

CREATE TABLE events (
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    type TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (conversation, seq)
);

-- The `done` event that answered each message id. The empty id holds the latest reply that the service delivered.
CREATE TABLE answers (
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    message TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (conversation, message)
) WITHOUT ROWID;

CREATE TABLE inbox (
    id TEXT PRIMARY KEY,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX inbox_by_conversation ON inbox (conversation);

-- One row for each open hold, and one with an empty name for all that is settled.
CREATE TABLE spending (
    team TEXT NOT NULL,
    person TEXT NOT NULL,
    scope TEXT NOT NULL,
    hold TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    rounds INTEGER NOT NULL,
    cost REAL NOT NULL,
    owner TEXT NOT NULL,
    until REAL NOT NULL,
    PRIMARY KEY (team, person, scope, hold)
) WITHOUT ROWID;

CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    team TEXT NOT NULL,
    person TEXT NOT NULL,
    kind TEXT NOT NULL,
    conversation TEXT NOT NULL,
    at REAL NOT NULL,
    text TEXT NOT NULL,
    fact TEXT NOT NULL,
    terms TEXT NOT NULL,
    vector BLOB
);
CREATE INDEX memories_by_person ON memories (team, person, kind, at);
