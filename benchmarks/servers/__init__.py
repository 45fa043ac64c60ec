"""viewfuse's server beside other Python model servers, and under stress."""
