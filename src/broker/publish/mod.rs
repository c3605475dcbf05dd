pub mod audit;
pub mod flow;
pub mod route;
pub mod send;
