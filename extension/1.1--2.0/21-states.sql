-- A sync that waits on a foreign key tells by the SQLSTATE whether the other table's sync does too.
ALTER TABLE datahub.sync_states ADD COLUMN last_sqlstate text;
