-- What happens while Debezium follows the database.
insert into customers (id, name, balance, ratio, born) values (2, 'Bo', -0.05, 7, '1969-12-31');
insert into customers (id, name) values (3, 'Cy');
update customers set name = 'Bob', born = null where id = 2;
delete from customers where id = 3;
update customers set id = 20 where id = 2;
alter table customers add column city text;
insert into customers (id, name, city) values (4, 'Di', 'Oslo');
truncate customers;
insert into customers (id, name) values (5, 'Eve');

insert into documents values (
  1, 'draft', repeat('long ', 420), jsonb_build_object('note', repeat('j', 140)), repeat('b', 140)::bytea,
  array[repeat('t', 140)], array_fill(7, array[35]), array_fill(8, array[20]),
  array_fill('0b0e7a52-6c1d-4f0a-9d53-3f6a1c2e8b47'::uuid, array[9]), hstore('note', repeat('h', 140))
);
update documents set title = 'final' where id = 1;
update documents set id = 2 where id = 1;

insert into rarities values (
  1, 'draft', repeat('long ', 420), json_build_object('note', repeat('j', 140)), xmlelement(name p, repeat('x', 140)),
  repeat('9', 280)::numeric, array_fill(1, array[60]), array_fill(0.5, array[20]), array_fill(true, array[120]),
  array_fill('2026-03-05'::date, array[35]), array_fill(1.25, array[15]), array[to_jsonb(repeat('j', 140))],
  array[repeat('b', 140)::bytea]
);
update rarities set title = 'final' where id = 1;

insert into extremes values
  (1, 'infinity', '24:00:00', 'infinity', 'infinity', 'NaN', 'NaN'),
  (2, '-infinity', '00:00:00', '-infinity', '-infinity', -0.000000000000000000001, '-Infinity'),
  (3, '9999-12-31', '23:59:59.999999', '9999-12-31 23:59:59.999999', '9999-12-31 23:59:59.999999', 1e30, 1e308),
  (4, '0001-01-01', null, '0001-01-01 00:00:00', '0001-01-01 00:00:00', 0, 0);

select pg_logical_emit_message(true, 'audit', 'hello');

insert into stock values ('oslo', 1, 10), ('oslo', 2, 20);
update stock set count = 9 where item = 1;
delete from stock where item = 2;
