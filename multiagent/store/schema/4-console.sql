-- What the console searches and counts. It is worked out from the events, when an operator looks.
CREATE TABLE digests (
    conversation INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    team TEXT NOT NULL,
    at REAL NOT NULL,  -- the conversation's `updated` when this was made
    seq INTEGER NOT NULL,  -- of the last event that went into it
    messages INTEGER NOT NULL,
    status TEXT NOT NULL,  -- of the last reply
    marks TEXT NOT NULL,  -- every status that it has had, and tool_failed
    opening TEXT NOT NULL,
    words TEXT NOT NULL  -- what was said, without case or width
);
CREATE INDEX digests_by_age ON digests (team, at);

-- How each customer message ended.
CREATE TABLE endings (
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq INTEGER NOT NULL,  -- of the message
    team TEXT NOT NULL,
    at REAL NOT NULL,
    status TEXT NOT NULL,
    rounds INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    cost REAL,
    PRIMARY KEY (conversation, seq)
) WITHOUT ROWID;
CREATE INDEX endings_by_age ON endings (team, at, status, rounds, tokens, cost);

CREATE TABLE tool_uses (
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    team TEXT NOT NULL,
    at REAL NOT NULL,
    tool TEXT NOT NULL,
    outcome TEXT NOT NULL,  -- a call's, or doubt
    PRIMARY KEY (conversation, seq)
) WITHOUT ROWID;
CREATE INDEX tool_uses_by_age ON tool_uses (team, at, tool, outcome);
