CREATE TABLE schedules (
    flow_id bigint PRIMARY KEY REFERENCES flows ON DELETE CASCADE
);
