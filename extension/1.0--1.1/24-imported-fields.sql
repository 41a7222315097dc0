-- The fields that a topic had when IMPORT FOREIGN SCHEMA made its foreign table. Any other field
-- is subject to new_fields, also at a sync's first run.

CREATE TABLE datahub.imported_fields (
    source datahub.table_ref NOT NULL, -- 0 if a restore left the table out
    fields text[] NOT NULL -- in lower case
);
CREATE INDEX imported_fields_source ON datahub.imported_fields (source);
ALTER TABLE datahub.imported_fields REPLICA IDENTITY FULL;
COMMENT ON TABLE datahub.imported_fields IS 'internal: the fields of each topic when it was imported';
SELECT pg_catalog.pg_extension_config_dump('datahub.imported_fields', '');
