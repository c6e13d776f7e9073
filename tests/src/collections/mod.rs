mod conformance;
mod example;
mod inputs;
mod kinds;
