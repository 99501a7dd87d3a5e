// BullMQ, with a tag as its prefix.
import { writeFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { Queue, QueueEvents, Worker } from "bullmq";
import Redis from "ioredis";

const connection = new Redis(process.env.REDIS_URL, { maxRetriesPerRequest: null });
const options = { connection, prefix: "{bull}" };

if (process.argv[2] === "work") {
  new Worker("jobs", (job) => writeFile(job.data.path, ""), options).on("error", console.error);
} else {
  const queue = new Queue("jobs", options).on("error", console.error);
  const events = new QueueEvents("jobs", options).on("error", console.error);
  await events.waitUntilReady();
  for await (const path of createInterface({ input: process.stdin })) {
    await (await queue.add("touch", { path })).waitUntilFinished(events, 60_000);
    // This reads CLIENT LIST.
    console.log(JSON.stringify((await queue.getWorkersCount()) === 1 ? "sent" : "no worker"));
  }
}
