//! Stands in for the Redis store in a build without it. No value of it can be made.

use std::net::TcpStream;
use std::time::Duration;

use super::{Answer, Identity, Order};
use crate::{Error, Key};

pub(crate) enum Redis {}

pub(crate) enum Posted {}

impl Posted {
    pub(crate) fn watch(&mut self) -> Option<(&TcpStream, Duration)> {
        match *self {}
    }
}

impl Redis {
    pub(crate) fn new(_: &str, _: &Identity) -> Result<Self, Error> {
        let why = "a Redis store needs paceline's Cargo feature `redis`";
        Err(Error::InvalidOption(why.into()))
    }

    pub(crate) fn run(&self, _: &str, _: Order, _: Option<Posted>) -> Option<Answer> {
        match *self {}
    }

    pub(crate) fn post(&self, _: &str, _: Order) -> Option<Box<Posted>> {
        match *self {}
    }

    pub(crate) fn collect(&self, _: Box<Posted>) -> Result<Option<Answer>, Box<Posted>> {
        match *self {}
    }

    pub(crate) fn timeout(&self) -> Duration {
        match *self {}
    }

    pub(crate) fn suffix(_: &(impl Key + ?Sized)) -> String {
        String::new()
    }
}
