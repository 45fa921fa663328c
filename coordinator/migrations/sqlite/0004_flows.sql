CREATE TABLE flows (
    id         integer PRIMARY KEY AUTOINCREMENT,
    project    text NOT NULL,
    name       text NOT NULL,
    version    integer NOT NULL,
    creator_id integer NOT NULL REFERENCES people,
    created_at integer NOT NULL,
    UNIQUE (project, name)
) STRICT;

CREATE TABLE flow_shares (
    flow_id   integer NOT NULL REFERENCES flows ON DELETE CASCADE,
    person_id integer NOT NULL REFERENCES people,
    role      integer NOT NULL,
    PRIMARY KEY (person_id, flow_id)
) STRICT;

CREATE INDEX flow_shares_by_flow ON flow_shares (flow_id);

-- Never changed. `body` is JSON, and names its texts and files by digest.
CREATE TABLE flow_versions (
    flow_id integer NOT NULL REFERENCES flows ON DELETE CASCADE,
    version integer NOT NULL,
    body    text NOT NULL,
    PRIMARY KEY (flow_id, version)
) STRICT;

CREATE TABLE flow_blobs (
    flow_id integer NOT NULL REFERENCES flows ON DELETE CASCADE,
    digest  text NOT NULL,
    content blob NOT NULL,
    PRIMARY KEY (flow_id, digest)
) STRICT;

-- Numbers and finds the scripts of each flow's latest version, which holds the rest.
CREATE TABLE flow_scripts (
    id              integer PRIMARY KEY AUTOINCREMENT,
    flow_id         integer NOT NULL REFERENCES flows ON DELETE CASCADE,
    idempotency_key text
) STRICT;

CREATE INDEX flow_scripts_by_flow ON flow_scripts (flow_id);
