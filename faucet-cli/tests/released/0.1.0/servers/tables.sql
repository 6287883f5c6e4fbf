SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.customers (
    id bigint NOT NULL,
    name text,
    total numeric,
    tags json
);
COMMENT ON COLUMN public.customers.id IS '{"faucet":1,"field":"id"}';
COMMENT ON COLUMN public.customers.name IS '{"faucet":1,"field":"name"}';
COMMENT ON COLUMN public.customers.total IS '{"faucet":1,"field":"total"}';
COMMENT ON COLUMN public.customers.tags IS '{"faucet":1,"field":"tags"}';
CREATE TABLE public.orders (
    data json,
    metadata json,
    msg_id text
);
COMMENT ON COLUMN public.orders.data IS '{"faucet":1,"field":"data"}';
COMMENT ON COLUMN public.orders.metadata IS '{"faucet":1,"field":"metadata"}';
COMMENT ON COLUMN public.orders.msg_id IS '{"faucet":1,"field":"msg_id"}';
COPY public.customers (id, name, total, tags) FROM stdin;
1	Ana	1.5	["a"]
2	Bo	2	[]
\.
COPY public.orders (data, metadata, msg_id) FROM stdin;
{ "id": 1, "total": 1.10 }	{"exchange":"","routing_key":"orders","content_type":"application/json","delivery_tag":1,"message_id":"order-1","timestamp":1700000000,"headers":{"paid":true,"tags":["x",1],"tenant":"a","to":{"zip":"01"},"tries":3}}	order-1
{"id":2}	{"exchange":"","routing_key":"orders","content_type":"application/json","delivery_tag":2,"message_id":"order-2","timestamp":null,"headers":{}}	order-2
"/wA="	{"exchange":"","routing_key":"orders","content_type":null,"delivery_tag":3,"message_id":"order-3","timestamp":null,"headers":{},"data_encoding":"base64"}	order-3
""	{"exchange":"","routing_key":"orders","content_type":null,"delivery_tag":4,"message_id":"order-4","timestamp":null,"headers":{}}	order-4
\.
ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_pkey PRIMARY KEY (id);
