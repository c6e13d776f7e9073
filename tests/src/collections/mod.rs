mod conformance;
mod example;
mod kinds;
