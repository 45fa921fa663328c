CREATE TABLE webhooks (
    id          integer PRIMARY KEY AUTOINCREMENT,
    project     text NOT NULL,
    name        text NOT NULL,
    sealed      text NOT NULL,
    key_id      text GENERATED ALWAYS AS (substr(sealed, 3, 8)) STORED REFERENCES secret_keys,
    states      integer NOT NULL,
    fingerprint text,
    tried_at    integer,
    problem     text NOT NULL DEFAULT '',
    given_up    integer NOT NULL DEFAULT 0,
    given_up_at integer,
    UNIQUE (project, name)
) STRICT;

CREATE TABLE webhook_messages (
    webhook_id integer NOT NULL,
    id         text NOT NULL,
    body       text NOT NULL,
    queued_at  integer NOT NULL,
    due_at     integer NOT NULL,
    tries      integer NOT NULL DEFAULT 0,
    PRIMARY KEY (webhook_id, id)
) STRICT;

CREATE INDEX webhook_messages_by_due ON webhook_messages (webhook_id, due_at);
