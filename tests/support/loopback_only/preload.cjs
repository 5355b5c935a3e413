// Makes a Node process take a listener on loopback for every host but this one.
// It lies beneath the guard that is tested, so nothing leaves the machine when that is broken.
const { Socket } = require("node:net");

const { connect } = Socket.prototype;
const standIn = { host: "127.0.0.1", port: Number(process.env.PRODUCTION_PORT) };

Socket.prototype.connect = function (...args) {
  const [first, second] = args.flat();
  const host = typeof first === "object" ? first.host : second;
  if (typeof host !== "string" || ["127.0.0.1", "localhost"].includes(host)) {
    return connect.apply(this, args);
  }
  return connect.call(this, standIn, ...args.flat().filter((each) => typeof each === "function"));
};
