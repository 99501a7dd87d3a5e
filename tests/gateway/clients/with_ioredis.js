// ioredis with no settings.
import { createInterface } from "node:readline";
import Redis from "ioredis";

const redis = new Redis(Number(process.argv[2]), "127.0.0.1");
const keys = (name) => Array.from({ length: 100 }, (_, n) => `${name}${n}`);

for await (const name of createInterface({ input: process.stdin })) {
  await redis.multi(keys(name).map((key) => ["set", key, key, "EX", 600])).exec();
  const ttls = await redis.pipeline(keys(name).map((key) => ["ttl", key])).exec();
  const values = await Promise.all([redis.mget(keys(name)), redis.mget(keys("before"))]);
  console.log(JSON.stringify([...values, Math.min(...ttls.map(([, ttl]) => ttl))]));
}
