-- The keys that secrets may be sealed with. The one with the highest serial seals new secrets.
CREATE TABLE secret_keys (
    id          text PRIMARY KEY,
    serial      bigint NOT NULL UNIQUE,
    -- What keys the fingerprints of submissions: one value, under each key.
    sealed_salt text NOT NULL
);

-- `scope` is empty on a cluster. Jobs that run in one process each have their own connections, under their pool.
CREATE TABLE connections (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project        text NOT NULL,
    scope          text COLLATE "C" NOT NULL,
    name           text NOT NULL,
    sealed_url     text NOT NULL,
    key_id         text GENERATED ALWAYS AS (substr(sealed_url, 3, 8)) STORED REFERENCES secret_keys,
    -- 0 is no limit.
    max_concurrent bigint NOT NULL DEFAULT 0,
    added_at       bigint NOT NULL,
    UNIQUE (project, scope, name)
);

CREATE TABLE connection_grants (
    connection_id bigint NOT NULL REFERENCES connections ON DELETE CASCADE,
    person_id     bigint NOT NULL REFERENCES people,
    PRIMARY KEY (connection_id, person_id)
);

CREATE TABLE env (
    project      text NOT NULL,
    name         text NOT NULL,
    sealed_value text NOT NULL,
    key_id       text GENERATED ALWAYS AS (substr(sealed_value, 3, 8)) STORED REFERENCES secret_keys,
    PRIMARY KEY (project, name)
);

-- A job's secrets are inside its body. It is searched as text, since parsing every body would cost far more.
ALTER TABLE submissions ADD COLUMN key_id text GENERATED ALWAYS AS (
    nullif(left(split_part(body, '"sealed_secrets":"1:', 2), 8), '')) STORED REFERENCES secret_keys;

CREATE INDEX submissions_by_key ON submissions (key_id) WHERE key_id IS NOT NULL;
