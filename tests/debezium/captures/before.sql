-- What the database holds when Debezium takes its snapshot.
create extension hstore;

create table customers (
  id int primary key,
  name text,
  tier text not null default 'basic',
  visits bigint,
  active boolean,
  balance numeric(12, 2),
  ratio numeric,
  born date,
  wakes time,
  seen timestamp,
  paid timestamptz,
  token uuid,
  prefs jsonb,
  photo bytea,
  tags text[],
  scores int[],
  attrs hstore
);

insert into customers values (
  1, 'Ada', 'gold', 9007199254740993, true, 1300.00, 12345678901234567890.123456789,
  '2026-03-05', '06:30:00.25', '2025-01-31 10:00:00.123456', '2025-01-31 11:00:00.25+01',
  '0b0e7a52-6c1d-4f0a-9d53-3f6a1c2e8b47', '{"theme": "dark"}', '\x00ff10', '{new,"two words"}', '{3,-4}', 'eyes=>green'
);

-- Once a row passes 2 kB, each of these columns is moved out of it, and an update that leaves one alone does not log it.
create table documents (
  id int primary key,
  title text,
  body text,
  prefs jsonb,
  photo bytea,
  tags text[],
  scores int[],
  counts bigint[],
  tokens uuid[],
  attrs hstore
) with (toast_tuple_target = 128);

-- The same for rarer types.
create table rarities (
  id int primary key,
  title text,
  body varchar,
  raw json,
  page xml,
  amount numeric,
  smalls smallint[],
  weights float8[],
  flags boolean[],
  days date[],
  prices numeric(12, 2)[],
  notes jsonb[],
  blobs bytea[]
) with (toast_tuple_target = 128);

do $$
declare
  found record;
begin
  for found in
    select attrelid::regclass as owner, attname from pg_attribute
    where attrelid in ('documents'::regclass, 'rarities'::regclass) and attnum > 2
  loop
    execute format('alter table %s alter %I set storage external', found.owner, found.attname);
  end loop;
end $$;

create table extremes (id int primary key, day date, wakes time, seen timestamp, paid timestamptz, amount numeric, weight float8);

-- A key of two columns, and the whole old row in each change.
create table stock (shop text, item int, count int, primary key (shop, item));
alter table stock replica identity full;
