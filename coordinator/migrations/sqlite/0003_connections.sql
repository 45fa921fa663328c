CREATE TABLE secret_keys (
    id          text PRIMARY KEY,
    serial      integer NOT NULL UNIQUE,
    sealed_salt text NOT NULL
) STRICT;

CREATE TABLE connections (
    id             integer PRIMARY KEY AUTOINCREMENT,
    project        text NOT NULL,
    scope          text NOT NULL,
    name           text NOT NULL,
    sealed_url     text NOT NULL,
    key_id         text GENERATED ALWAYS AS (substr(sealed_url, 3, 8)) STORED REFERENCES secret_keys,
    max_concurrent integer NOT NULL DEFAULT 0,
    added_at       integer NOT NULL,
    UNIQUE (project, scope, name)
) STRICT;

CREATE TABLE connection_grants (
    connection_id integer NOT NULL REFERENCES connections ON DELETE CASCADE,
    person_id     integer NOT NULL REFERENCES people,
    PRIMARY KEY (connection_id, person_id)
) STRICT;

CREATE TABLE env (
    project      text NOT NULL,
    name         text NOT NULL,
    sealed_value text NOT NULL,
    key_id       text GENERATED ALWAYS AS (substr(sealed_value, 3, 8)) STORED REFERENCES secret_keys,
    PRIMARY KEY (project, name)
) STRICT;

ALTER TABLE submissions ADD COLUMN key_id text GENERATED ALWAYS AS (
    substr(body, nullif(instr(body, '"sealed_secrets":"1:'), 0) + 20, 8)) VIRTUAL REFERENCES secret_keys;

CREATE INDEX submissions_by_key ON submissions (key_id) WHERE key_id IS NOT NULL;
