-- Work that the service has accepted: customers' messages and operators' decisions, in order.
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    team TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    work TEXT NOT NULL,
    at REAL NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',
    owner TEXT NOT NULL DEFAULT '',
    attempts INTEGER NOT NULL DEFAULT 0,
    after_seq INTEGER,  -- its events are those after this one, up to last_seq
    last_seq INTEGER,
    answer INTEGER,  -- the seq of its reply
    error TEXT NOT NULL DEFAULT '',
    UNIQUE (conversation, id)
);
CREATE INDEX jobs_by_state ON jobs (team, state, number);
CREATE INDEX jobs_by_conversation ON jobs (conversation, state, number);
CREATE INDEX jobs_by_id ON jobs (id);

-- Replies that are held for an operator.
CREATE TABLE drafts (
    id TEXT PRIMARY KEY,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    data TEXT NOT NULL
);
CREATE INDEX drafts_by_conversation ON drafts (conversation);

-- Webhooks that have yet to be acknowledged.
CREATE TABLE deliveries (
    id TEXT PRIMARY KEY,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    team TEXT NOT NULL,
    body TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    due REAL NOT NULL
);
CREATE INDEX deliveries_by_due ON deliveries (team, due);
CREATE INDEX deliveries_by_conversation ON deliveries (conversation);

-- How a Chat Completions client's history leads back to its conversation.
CREATE TABLE threads (
    conversation INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    asked TEXT NOT NULL,  -- a digest of the history in the last request
    answered TEXT NOT NULL,  -- ... and of that with its reply; empty until there is one
    seq INTEGER NOT NULL,  -- the client has had the replies up to this event
    at REAL NOT NULL  -- ... which was stored at this time
);
CREATE INDEX threads_by_asked ON threads (asked);
CREATE INDEX threads_by_answered ON threads (answered);
