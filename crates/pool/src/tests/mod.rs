mod schedule;
mod threads;
