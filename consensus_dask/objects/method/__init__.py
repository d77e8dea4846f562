"""The method for objects: matching the experts' shapes, counting their votes, and merging each object's drawings."""
