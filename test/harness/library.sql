-- A schema with all that makes replay hard. Its keys are small numbers, so that random ones meet.

-- A chain, with cascades.
CREATE TABLE country (id int PRIMARY KEY, v text);
CREATE TABLE city (
    id int PRIMARY KEY, v text,
    country int NOT NULL REFERENCES country ON UPDATE CASCADE ON DELETE CASCADE);
CREATE TABLE address (
    id int PRIMARY KEY, v text, city int REFERENCES city ON UPDATE CASCADE ON DELETE SET NULL);

-- A cycle, and a table that refers to itself.
CREATE TABLE branch (id int PRIMARY KEY, v text, address int REFERENCES address, manager int);
CREATE TABLE staff (
    id int PRIMARY KEY, v text, branch int REFERENCES branch ON UPDATE CASCADE,
    boss int REFERENCES staff ON UPDATE CASCADE ON DELETE SET NULL);
ALTER TABLE branch ADD FOREIGN KEY (manager) REFERENCES staff ON DELETE SET NULL;

-- A second unique index, which another table refers to.
CREATE TABLE reader (id int PRIMARY KEY, v text, card int UNIQUE, address int REFERENCES address);
CREATE TABLE fine (
    id int PRIMARY KEY, v text,
    card int REFERENCES reader (card) ON UPDATE CASCADE ON DELETE CASCADE);

-- Composite keys.
CREATE TABLE author (id int PRIMARY KEY, v text);
CREATE TABLE book (id int PRIMARY KEY, v text CHECK (v <> ''));
CREATE TABLE authorship (
    author int REFERENCES author ON UPDATE CASCADE ON DELETE CASCADE,
    book int REFERENCES book ON UPDATE CASCADE ON DELETE CASCADE,
    v text, PRIMARY KEY (author, book));
CREATE TABLE volume (
    book int REFERENCES book ON UPDATE CASCADE ON DELETE CASCADE, number int,
    v text, branch int REFERENCES branch ON DELETE SET NULL, PRIMARY KEY (book, number));
CREATE TABLE loan (
    id int PRIMARY KEY, v text, reader int REFERENCES reader ON DELETE RESTRICT, book int, number int,
    FOREIGN KEY (book, number) REFERENCES volume ON UPDATE CASCADE ON DELETE CASCADE);

-- Partitions.
CREATE TABLE payment (
    id int PRIMARY KEY, v text, reader int REFERENCES reader ON UPDATE CASCADE ON DELETE CASCADE)
    PARTITION BY RANGE (id);
CREATE TABLE payment_low PARTITION OF payment FOR VALUES FROM (0) TO (5);
CREATE TABLE payment_high PARTITION OF payment DEFAULT;

-- No primary key: a unique index in its place, and nothing at all.
CREATE TABLE shelf (code int NOT NULL, v text, branch int REFERENCES branch ON DELETE CASCADE);
CREATE UNIQUE INDEX shelf_code ON shelf (code);
ALTER TABLE shelf REPLICA IDENTITY USING INDEX shelf_code;
CREATE TABLE visit (reader int REFERENCES reader ON UPDATE CASCADE ON DELETE CASCADE, v text);
ALTER TABLE visit REPLICA IDENTITY FULL;
