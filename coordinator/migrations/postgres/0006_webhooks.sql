CREATE TABLE webhooks (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project     text NOT NULL,
    name        text NOT NULL,
    -- JSON: the URL, the signing secret, and whether the owner added it.
    sealed      text NOT NULL,
    key_id      text GENERATED ALWAYS AS (substr(sealed, 3, 8)) STORED REFERENCES secret_keys,
    -- A bit for each state, by its number in the protocol.
    states      bigint NOT NULL,
    -- Tells a repeat of the call that added it.
    fingerprint text,
    tried_at    bigint,
    problem     text NOT NULL DEFAULT '',
    given_up    bigint NOT NULL DEFAULT 0,
    given_up_at bigint,
    UNIQUE (project, name)
);

-- It has no foreign key, so that the end of a job neither waits for a webhook's row nor fails for the lack of it.
CREATE TABLE webhook_messages (
    webhook_id bigint NOT NULL,
    id         text COLLATE "C" NOT NULL,
    body       text NOT NULL,
    queued_at  bigint NOT NULL,
    -- The next try, or the end of the lease of the one under way.
    due_at     bigint NOT NULL,
    tries      bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (webhook_id, id)
) WITH (vacuum_truncate = false);

CREATE INDEX webhook_messages_by_due ON webhook_messages (webhook_id, due_at);
