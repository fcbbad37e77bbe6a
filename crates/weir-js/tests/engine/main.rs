mod definition;
mod function;
mod globals;
mod support;
mod zod;
